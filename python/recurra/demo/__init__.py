"""`recurra demo`. Its interface is the command line; the modules here are private."""
