"""Small data for the views: made up, or cut out of large inputs."""
