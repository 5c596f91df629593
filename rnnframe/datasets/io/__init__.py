"""Reading and writing users' files, whatever dataset they belong to."""
