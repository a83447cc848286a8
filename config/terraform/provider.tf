# Only this file knows about eventd. The resources in the others would apply to AWS as they are.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

variable "endpoint" {
  description = "Where `eventd run --http` listens"
  default     = "http://127.0.0.1:4010"
}

# Keys come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without [api.keys], any will do.
provider "aws" {
  region                  = "eu-west-1"
  skip_metadata_api_check = true

  endpoints {
    events    = var.endpoint
    scheduler = var.endpoint
    sts       = var.endpoint
    iam       = var.endpoint # Tried for the account's number if STS fails; never ask AWS instead.
  }

  default_tags {
    tags = { project = "shop" }
  }
}
