// The JavaScript SDK against the daemon at AWS_ENDPOINT_URL.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as sdk from "@aws-sdk/client-sqs";

const endpoint = process.env.AWS_ENDPOINT_URL;
assert.equal(new URL(endpoint).hostname, "127.0.0.1");
const connect = (options = { endpoint }) =>
  new sdk.SQS({ region: "us-east-1", maxAttempts: 1, ...options });
const sqs = connect();

async function create(QueueName, Attributes) {
  const { QueueUrl } = await sqs.createQueue({ QueueName, Attributes });
  assert.equal(new URL(QueueUrl).origin, endpoint);
  return QueueUrl;
}

async function receive(QueueUrl, more, client = sqs) {
  const answer = await client.receiveMessage({ QueueUrl, MaxNumberOfMessages: 10, ...more });
  return answer.Messages ?? [];
}

async function attribute(QueueUrl, name) {
  return (await sqs.getQueueAttributes({ QueueUrl, AttributeNames: [name] })).Attributes[name];
}

const bodies = (messages) => messages.map((each) => each.Body);
const numbered = (members) => members.map((each, index) => ({ Id: `${index}`, ...each }));

test("awkward bodies pass the SDK's MD5 checks, alone and in batches", async () => {
  const QueueUrl = await create("bodies");
  const texts = ["żółć 🐘", 'a "quote", <tag> & \\', "\r\n\t ", "\u2028", "é".repeat(200_000)];
  for (const MessageBody of texts) await sqs.sendMessage({ QueueUrl, MessageBody });
  const Entries = numbered(texts.map((MessageBody) => ({ MessageBody })));
  const { Successful } = await sqs.sendMessageBatch({ QueueUrl, Entries });
  assert.equal(Successful.length, texts.length);
  const messages = await receive(QueueUrl);
  assert.deepEqual(bodies(messages).sort(), [...texts, ...texts].sort());
  const handles = numbered(messages.map(({ ReceiptHandle }) => ({ ReceiptHandle })));
  await sqs.deleteMessageBatch({ QueueUrl, Entries: handles });
  assert.equal(await attribute(QueueUrl, "ApproximateNumberOfMessagesNotVisible"), "0");
});

test("the control: the SDK does refuse a wrong MD5", async () => {
  const QueueUrl = await create("control");
  const tampered = connect();
  const spoil = (next) => async (given) => {
    const result = await next(given);
    result.output.MD5OfMessageBody = "0".repeat(32);
    for (const each of result.output.Messages ?? []) each.MD5OfBody = "0".repeat(32);
    return result;
  };
  tampered.middlewareStack.add(spoil, { step: "build" });
  await assert.rejects(tampered.sendMessage({ QueueUrl, MessageBody: "x" }), /checksum/i);
  await assert.rejects(receive(QueueUrl, {}, tampered), /checksum/i);
});

test("attributes of each type come back as they were sent", async () => {
  const QueueUrl = await create("attributes");
  const MessageAttributes = {
    text: { DataType: "String", StringValue: "żółć" },
    count: { DataType: "Number", StringValue: "12.5" },
    bytes: { DataType: "Binary.png", BinaryValue: Uint8Array.of(0, 255, 10) },
  };
  const sent = await sqs.sendMessage({ QueueUrl, MessageBody: "x", MessageAttributes });
  const [message] = await receive(QueueUrl, { MessageAttributeNames: ["All"] });
  assert.deepEqual(message.MessageAttributes, MessageAttributes);
  assert.match(message.MD5OfMessageAttributes, /^[0-9a-f]{32}$/);
  assert.equal(message.MD5OfMessageAttributes, sent.MD5OfMessageAttributes);
});

test("a FIFO group keeps its order, drops a duplicate and waits for its first", async () => {
  const QueueUrl = await create("ordered.fifo", { FifoQueue: "true" });
  for (const MessageBody of "abac") {
    const ids = { MessageGroupId: "g", MessageDeduplicationId: MessageBody };
    await sqs.sendMessage({ QueueUrl, MessageBody, ...ids });
  }
  const [first] = await receive(QueueUrl, { MaxNumberOfMessages: 1 });
  assert.deepEqual(await receive(QueueUrl), []);
  await sqs.deleteMessage({ QueueUrl, ReceiptHandle: first.ReceiptHandle });
  assert.deepEqual(bodies([first, ...(await receive(QueueUrl))]), ["a", "b", "c"]);
});

test("a long poll is answered by a later send, and an aborted one takes nothing", async () => {
  const QueueUrl = await create("polled");
  const poll = { QueueUrl, WaitTimeSeconds: 20 };
  const aborted = sqs.receiveMessage(poll, { abortSignal: AbortSignal.timeout(300) });
  await assert.rejects(aborted, { name: "AbortError" });
  const waiting = receive(QueueUrl, poll);
  await sleep(300);
  await sqs.sendMessage({ QueueUrl, MessageBody: "late" });
  assert.deepEqual(bodies(await waiting), ["late"]);
});

test("a message given back too often is dead-lettered, and a move task returns it", async () => {
  const dead = await create("failing-dead");
  const SourceArn = await attribute(dead, "QueueArn");
  const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: SourceArn, maxReceiveCount: 1 });
  const QueueUrl = await create("failing", { RedrivePolicy });
  await sqs.sendMessage({ QueueUrl, MessageBody: "poison" });
  const [{ ReceiptHandle }] = await receive(QueueUrl);
  await sqs.changeMessageVisibility({ QueueUrl, ReceiptHandle, VisibilityTimeout: 0 });
  assert.deepEqual(await receive(QueueUrl), []);
  assert.equal(await attribute(dead, "ApproximateNumberOfMessages"), "1");
  await sqs.startMessageMoveTask({ SourceArn });
  assert.deepEqual(bodies(await receive(QueueUrl, { WaitTimeSeconds: 20 })), ["poison"]);
});

test("errors have the SDK's own classes", async () => {
  const QueueUrl = await create("errors");
  await assert.rejects(create("errors", { DelaySeconds: "5" }), sdk.QueueNameExists);
  const garbage = { QueueUrl, ReceiptHandle: "garbage" };
  await assert.rejects(sqs.deleteMessage(garbage), sdk.ReceiptHandleIsInvalid);
  await assert.rejects(sqs.sendMessageBatch({ QueueUrl, Entries: [] }), sdk.EmptyBatchRequest);
  await sqs.deleteQueue({ QueueUrl });
  await assert.rejects(receive(QueueUrl), sdk.QueueDoesNotExist);
});

test("with no endpoint in code, the SDK follows the queue's URL back to the daemon", async () => {
  const QueueUrl = await create("by-url");
  await connect({}).sendMessage({ QueueUrl, MessageBody: "found" });
  assert.deepEqual(bodies(await receive(QueueUrl)), ["found"]);
});
