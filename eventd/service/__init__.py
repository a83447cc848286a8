"""The one validated path for changes, whether they come from the file, a command or the AWS API."""
