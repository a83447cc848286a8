"""CloudFormation, SAM and CDK templates, turned into more of the configuration.

Each resource is made by the AWS API's own operation, in a catalog that exists only in memory. So
no daemon is needed and an error changes nothing, and what results is applied as the file is.
"""
