# A scheduled rule, and Scheduler's groups and schedules.

resource "aws_cloudwatch_event_rule" "hourly" {
  name                = "hourly"
  schedule_expression = "cron(0 * * * ? *)"
}

resource "aws_cloudwatch_event_target" "hourly" {
  rule  = aws_cloudwatch_event_rule.hourly.name
  arn   = local.export
  input = jsonencode({ job = "hourly" })
}

resource "aws_scheduler_schedule_group" "billing" {
  name = "billing"
  tags = { stage = var.stage }
}

resource "aws_scheduler_schedule" "close_day" {
  name                         = "close-day"
  group_name                   = aws_scheduler_schedule_group.billing.name
  description                  = "Close the books (${var.stage})"
  schedule_expression          = "cron(0 3 * * ? *)"
  schedule_expression_timezone = "Asia/Tokyo"
  end_date                     = "2100-01-01T00:00:00Z"

  flexible_time_window {
    mode                      = "FLEXIBLE"
    maximum_window_in_minutes = 15
  }

  target {
    arn      = aws_cloudwatch_event_bus.orders.arn
    role_arn = local.role
    input    = "{\"day\": \"<aws.scheduler.scheduled-time>\"}"

    eventbridge_parameters {
      source      = "billing"
      detail_type = "Close Day"
    }

    dead_letter_config {
      arn = local.dead_letters
    }
  }
}
