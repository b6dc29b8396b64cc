"""S3, for the controller and for pods alike: the one client, and moving a task's files. It needs obstore."""
