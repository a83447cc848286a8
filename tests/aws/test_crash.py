from concurrent.futures import ThreadPoolExecutor

from botocore.exceptions import BotoCoreError

from tests.aws.support import entry, events_arn, function, plain
from tests.support.daemon import eventually


def test_resources_and_pending_retries_survive_kill_9(start_aws, webhook):
    aws, webhook.answer = start_aws(), 503
    bus, tags = aws.bus(), [{"Key": "k", "Value": "v"}]
    target = {"Arn": aws.destination(webhook.url), "RetryPolicy": {"MaximumRetryAttempts": 9}}
    source = aws.rule(target, bus=bus)
    aws.events.create_archive(ArchiveName="all", EventSourceArn=events_arn(f"event-bus/{bus}"))
    aws.events.put_rule(Name="tick", ScheduleExpression="rate(1 hour)")
    aws.wait()
    aws.events.put_targets(Rule="tick", Targets=[{"Id": "t", "Arn": function("out")}])
    aws.events.tag_resource(ResourceARN=events_arn("event-bus/default"), Tags=tags)
    aws.scheduler.create_schedule_group(Name="jobs")
    job = aws.schedule("rate(1 hour)", GroupName="jobs")
    event_id = aws.publish(source, EventBusName=bus)
    aws.wait()

    def everything():
        events, scheduler = aws.events, aws.scheduler
        answers = [
            events.list_event_buses(),
            events.list_rules(),
            events.list_rules(EventBusName=bus),
            events.list_targets_by_rule(Rule=source, EventBusName=bus),
            events.list_connections(),
            events.list_api_destinations(),
            events.describe_archive(ArchiveName="all"),
            events.list_tags_for_resource(ResourceARN=events_arn("event-bus/default")),
            scheduler.list_schedule_groups(),
            scheduler.get_schedule(Name=job, GroupName="jobs"),
        ]
        return list(map(plain, answers))

    before = everything()
    aws.crash_and_restart()
    assert everything() == before
    webhook.answer = 200
    aws.advance("1h")
    assert [event["id"] for event in webhook.delivered()] == [event_id]
    assert sorted(e["source"] for e in aws.received()) == ["aws.events", *["aws.scheduler"] * 2]


def test_every_acknowledged_event_is_delivered_after_a_kill_in_mid_stream(start_aws):
    aws, acknowledged = start_aws(manual=False), []
    source = aws.rule({"Arn": function("out")})
    aws.control.call("target/pause", name="out")  # So that they are nowhere but in the store.

    def publish(client):
        try:
            while True:
                answer = client.put_events(Entries=[entry(source)] * 10)
                acknowledged.extend(each["EventId"] for each in answer["Entries"])
        except BotoCoreError:
            return

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(publish, aws.events) for _ in range(4)]
        try:
            eventually(lambda: len(acknowledged) > 1_000)
        finally:
            aws.kill()
    assert [sender.result() for sender in senders] == [None] * 4
    aws.start().control.call("target/resume", name="out")
    assert set(acknowledged) <= {event["id"] for event in aws.received()}
