"""`doctor PATH`: searching files for what relies on model-type kernel repositories."""
