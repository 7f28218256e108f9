"""What can be done with model, picture and sound files as bytes. The daemon uses it, so nothing here decodes one."""
