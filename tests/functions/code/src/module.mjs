const loaded = await Promise.resolve(true);

export async function handler(event, context) {
  if (event.do === "fail") throw new TypeError("no such order");
  console.log("from node");
  const left = context.getRemainingTimeInMillis();
  return { event, loaded, left, name: context.functionName, id: context.awsRequestId };
}
