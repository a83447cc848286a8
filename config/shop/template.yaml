# An ordinary SAM app: a bus that fans out to a function, and to a queue that triggers another.
#   eventd run --template config/shop/template.yaml --watch
Transform: AWS::Serverless-2016-10-31

Parameters:
  Currency: { Type: String, Default: EUR }

Globals:
  Function:
    Runtime: python3.13
    CodeUri: src

Resources:
  Bus:
    Type: AWS::Events::EventBus
    Properties: { Name: shop }

  Bill:
    Type: AWS::Serverless::Function
    Properties:
      Handler: app.bill
      Environment:
        Variables: { CURRENCY: !Ref Currency }
      Events:
        Placed:
          Type: EventBridgeRule
          Properties:
            EventBusName: !Ref Bus
            Pattern: { detail-type: [Order Placed] }

  Parcels:
    Type: AWS::SQS::Queue

  ToParcels:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref Bus
      EventPattern: { detail-type: [Order Placed] }
      Targets:
        - { Id: parcels, Arn: !GetAtt Parcels.Arn, InputPath: $.detail }

  Ship:
    Type: AWS::Serverless::Function
    Properties:
      Handler: app.ship
      Events:
        Waiting:
          Type: SQS
          Properties: { Queue: !GetAtt Parcels.Arn }

Outputs:
  ParcelsUrl:
    Value: !Ref Parcels
