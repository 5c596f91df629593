"""The tasks that the setting `task` names."""
