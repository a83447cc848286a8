terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

variable "endpoint" {}
variable "visibility" { default = 30 }

provider "aws" {
  region                  = "us-east-1"
  skip_metadata_api_check = true

  endpoints {
    sqs    = var.endpoint
    events = var.endpoint
    pipes  = var.endpoint
    sts    = var.endpoint
    iam    = var.endpoint # Tried for the account's number if STS fails; never ask AWS instead.
  }

  default_tags {
    tags = { project = "shop" }
  }
}

# A standard queue, with each policy as a resource of its own.

resource "aws_sqs_queue" "orders" {
  name                       = "orders"
  visibility_timeout_seconds = var.visibility
  receive_wait_time_seconds  = 1
  tags                       = { visibility = var.visibility }
}

resource "aws_sqs_queue" "orders_dead" {
  name                      = "orders-dead"
  message_retention_seconds = 1209600
}

resource "aws_sqs_queue_policy" "orders" {
  queue_url = aws_sqs_queue.orders.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "events.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.orders.arn
      Condition = { ArnEquals = { "aws:SourceArn" = aws_cloudwatch_event_rule.sales.arn } }
    }]
  })
}

resource "aws_sqs_queue_redrive_policy" "orders" {
  queue_url = aws_sqs_queue.orders.id
  redrive_policy = jsonencode({
    deadLetterTargetArn = aws_sqs_queue.orders_dead.arn
    maxReceiveCount     = 1
  })
}

resource "aws_sqs_queue_redrive_allow_policy" "orders_dead" {
  queue_url = aws_sqs_queue.orders_dead.id
  redrive_allow_policy = jsonencode({
    redrivePermission = "byQueue"
    sourceQueueArns   = [aws_sqs_queue.orders.arn]
  })
}

# A FIFO queue, with its policies inline.

resource "aws_sqs_queue" "ledger" {
  name                        = "ledger.fifo"
  fifo_queue                  = true
  content_based_deduplication = true
  deduplication_scope         = "messageGroup"
  fifo_throughput_limit       = "perMessageGroupId"
  redrive_policy = jsonencode({
    deadLetterTargetArn = aws_sqs_queue.ledger_dead.arn
    maxReceiveCount     = 5
  })
}

resource "aws_sqs_queue" "ledger_dead" {
  name                 = "ledger-dead.fifo"
  fifo_queue           = true
  kms_master_key_id    = "alias/aws/sqs"
  redrive_allow_policy = jsonencode({ redrivePermission = "allowAll" })
}

# A rule that feeds both.

resource "aws_cloudwatch_event_rule" "sales" {
  name          = "sales"
  event_pattern = jsonencode({ source = ["shop"] })
}

resource "aws_cloudwatch_event_target" "orders" {
  rule       = aws_cloudwatch_event_rule.sales.name
  arn        = aws_sqs_queue.orders.arn
  input_path = "$.detail"
  dead_letter_config { arn = aws_sqs_queue.orders_dead.arn }
}

resource "aws_cloudwatch_event_target" "ledger" {
  rule       = aws_cloudwatch_event_rule.sales.name
  arn        = aws_sqs_queue.ledger.arn
  input_path = "$.detail"
  sqs_target { message_group_id = "sales" }
}

# Pipes from one of those queues, since each new queue would take half a minute. The second apply
# updates both.

resource "aws_pipes_pipe" "refunds" {
  name     = "refunds"
  role_arn = "arn:aws:iam::123456789012:role/pipe"
  source   = aws_sqs_queue.ledger_dead.arn
  target   = aws_sqs_queue.orders.arn
  tags     = { visibility = var.visibility }

  source_parameters {
    filter_criteria {
      filter { pattern = jsonencode({ body = { kind = ["refund"] } }) }
    }
    sqs_queue_parameters { batch_size = var.visibility / 15 }
  }

  target_parameters { input_template = "{\"total\": <$.body.amount>}" }
}

resource "aws_pipes_pipe" "bare" {
  name          = "bare"
  role_arn      = "arn:aws:iam::123456789012:role/pipe"
  source        = aws_sqs_queue.ledger_dead.arn
  target        = "arn:aws:events:us-east-1:123456789012:event-bus/default"
  desired_state = var.visibility == 30 ? "RUNNING" : "STOPPED"
}
