"""The actions and reports that management commands and admin pages share."""
