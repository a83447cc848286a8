// Two stacks for scripts/test-cdk. The second uses the first one's bus and queues.
const cdk = require("aws-cdk-lib");
const { aws_events: events, aws_events_targets: targets, aws_lambda: lambda } = cdk;
const { aws_lambda_event_sources: sources, aws_logs: logs, aws_sqs: sqs } = cdk;
const { aws_scheduler: scheduler, aws_scheduler_targets: scheduled } = cdk;

const app = new cdk.App();

const base = new cdk.Stack(app, "Base");
const bus = new events.EventBus(base, "Bus", { eventBusName: "orders" });
const work = new sqs.Queue(base, "Work");
const done = new sqs.Queue(base, "Done", { queueName: "done" });
bus.archive("Archive", { eventPattern: { source: ["shop"] } });

const shop = new cdk.Stack(app, "Shop");
const accept = new lambda.Function(shop, "Accept", {
  runtime: lambda.Runtime.NODEJS_22_X,
  handler: "index.handler",
  code: lambda.Code.fromAsset("accept"),
  environment: { WORK_URL: work.queueUrl },
  retryAttempts: 1,
});
work.grantSendMessages(accept);
const pack = new lambda.Function(shop, "Pack", {
  runtime: lambda.Runtime.PYTHON_3_13,
  handler: "app.handler",
  code: lambda.Code.fromAsset("pack"),
  environment: { DONE_URL: done.queueUrl },
  timeout: cdk.Duration.seconds(20),
});
pack.addEventSource(new sources.SqsEventSource(work, { reportBatchItemFailures: true }));
const tick = new lambda.Function(shop, "Tick", {
  runtime: lambda.Runtime.PYTHON_3_13,
  handler: "index.handler",
  code: lambda.Code.fromInline("def handler(event, context):\n    print('ticked', event['n'])\n"),
});
new events.Rule(shop, "Placed", {
  eventBus: bus,
  eventPattern: { source: ["shop"], detail: { total: events.Match.greaterThan(100) } },
  targets: [
    new targets.LambdaFunction(accept),
    new targets.CloudWatchLogGroup(new logs.LogGroup(shop, "Log")),
  ],
});
new scheduler.Schedule(shop, "Hourly", {
  schedule: scheduler.ScheduleExpression.rate(cdk.Duration.hours(1)),
  target: new scheduled.LambdaInvoke(tick, {
    input: scheduler.ScheduleTargetInput.fromObject({ n: 7 }),
  }),
});
new cdk.CfnOutput(shop, "AcceptName", { value: accept.functionName });
