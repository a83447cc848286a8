# A connection of each kind, and an API destination that a rule calls.

resource "aws_cloudwatch_event_connection" "basic" {
  name               = "basic"
  authorization_type = "BASIC"

  auth_parameters {
    basic {
      username = "shop"
      password = "example-${var.stage}"
    }
  }
}

resource "aws_cloudwatch_event_connection" "api_key" {
  name               = "api-key"
  authorization_type = "API_KEY"

  auth_parameters {
    api_key {
      key   = "X-Api-Key"
      value = "example"
    }

    invocation_http_parameters {
      header {
        key   = "X-Stage"
        value = var.stage
      }

      query_string {
        key             = "signature"
        value           = "example"
        is_value_secret = true
      }
    }
  }
}

resource "aws_cloudwatch_event_connection" "oauth" {
  name               = "oauth"
  authorization_type = "OAUTH_CLIENT_CREDENTIALS"

  auth_parameters {
    oauth {
      authorization_endpoint = "https://127.0.0.1:9000/token"
      http_method            = "POST"

      client_parameters {
        client_id     = "shop"
        client_secret = "example"
      }

      oauth_http_parameters {
        body {
          key   = "grant_type"
          value = "client_credentials"
        }
      }
    }
  }
}

resource "aws_cloudwatch_event_api_destination" "refunds" {
  name                = "refunds"
  description         = "The payment service (${var.stage})"
  connection_arn      = aws_cloudwatch_event_connection.api_key.arn
  invocation_endpoint = "https://127.0.0.1:9000/refunds/*"
  http_method         = "POST"
}

resource "aws_cloudwatch_event_rule" "refunds" {
  name          = "refunds"
  event_pattern = jsonencode({ detail-type = ["Refund Requested"] })
}

resource "aws_cloudwatch_event_target" "refunds" {
  rule       = aws_cloudwatch_event_rule.refunds.name
  arn        = aws_cloudwatch_event_api_destination.refunds.arn
  role_arn   = local.role
  input_path = "$.detail"

  http_target {
    path_parameter_values = ["$.detail.order"]
    header_parameters     = { X-Event = "$.id" }
  }
}
