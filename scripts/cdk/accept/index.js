// This SDK may send to the queue URL's own host, so the check refuses any but the daemon's.
const { SQSClient, SendMessageCommand } = require("@aws-sdk/client-sqs");

exports.handler = async (event) => {
  const { WORK_URL, AWS_ENDPOINT_URL } = process.env;
  if (!WORK_URL.startsWith(`${AWS_ENDPOINT_URL}/`)) throw new Error(`not the daemon: ${WORK_URL}`);
  const message = { QueueUrl: WORK_URL, MessageBody: JSON.stringify(event.detail) };
  await new SQSClient({ endpoint: AWS_ENDPOINT_URL }).send(new SendMessageCommand(message));
};
