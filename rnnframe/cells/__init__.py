"""`StateVar`, and the recurrent cells."""
