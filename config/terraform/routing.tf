# Buses, rules and targets.

variable "stage" {
  description = "Shown in descriptions and tags"
  default     = "test"
}

data "aws_caller_identity" "this" {}

locals {
  account = data.aws_caller_identity.this.account_id
  role    = "arn:aws:iam::${local.account}:role/events" # Stored, never assumed.
  # eventd.toml, beside this file, serves these two with local files.
  export       = "arn:aws:lambda:eu-west-1:${local.account}:function:export"
  dead_letters = "arn:aws:sqs:eu-west-1:${local.account}:dead-letters"
}

resource "aws_cloudwatch_event_bus" "orders" {
  name        = "orders"
  description = "The shop's orders (${var.stage})"
  tags        = { stage = var.stage }
}

resource "aws_cloudwatch_event_bus" "audit" {
  name = "audit"
}

resource "aws_cloudwatch_event_permission" "warehouse" {
  event_bus_name = aws_cloudwatch_event_bus.orders.name
  statement_id   = "warehouse"
  principal      = "111122223333"
}

resource "aws_cloudwatch_event_bus_policy" "audit" {
  event_bus_name = aws_cloudwatch_event_bus.audit.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid       = "shop"
      Effect    = "Allow"
      Principal = { AWS = "arn:aws:iam::${local.account}:root" }
      Action    = ["events:PutEvents"]
      Resource  = aws_cloudwatch_event_bus.audit.arn
    }]
  })
}

resource "aws_cloudwatch_event_rule" "large_orders" {
  name           = "large-orders"
  description    = "Orders of 100 or more (${var.stage})"
  event_bus_name = aws_cloudwatch_event_bus.orders.name
  tags           = { stage = var.stage }
  event_pattern = jsonencode({
    source = ["shop"]
    detail = { total = [{ numeric = [">=", 100] }] }
  })
}

resource "aws_cloudwatch_event_target" "export" {
  event_bus_name = aws_cloudwatch_event_bus.orders.name
  rule           = aws_cloudwatch_event_rule.large_orders.name
  target_id      = "export"
  arn            = local.export

  input_transformer {
    input_paths    = { total = "$.detail.total" }
    input_template = "{\"stage\": \"${var.stage}\", \"total\": <total>}"
  }

  retry_policy {
    maximum_retry_attempts       = 10
    maximum_event_age_in_seconds = 3600
  }

  dead_letter_config {
    arn = local.dead_letters
  }
}

resource "aws_cloudwatch_event_target" "audit" {
  event_bus_name = aws_cloudwatch_event_bus.orders.name
  rule           = aws_cloudwatch_event_rule.large_orders.name
  arn            = aws_cloudwatch_event_bus.audit.arn
  role_arn       = local.role
}

resource "aws_cloudwatch_event_archive" "orders" {
  name             = "orders"
  description      = "A month of orders (${var.stage})"
  event_source_arn = aws_cloudwatch_event_bus.orders.arn
  event_pattern    = jsonencode({ source = ["shop"] })
  retention_days   = 30
}
