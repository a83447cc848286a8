exports.handler = (event, context, callback) => {
  switch (event.do) {
    case "callback":
      return void setTimeout(() => callback(null, "called back"), 1);
    case "refuse":
      return callback(new RangeError("too far"));
    case "impatient":
      context.callbackWaitsForEmptyEventLoop = false;
      setTimeout(() => {}, 600000).unref();
      return callback(null, "at once");
    case "stray":
      return void setTimeout(() => JSON.parse("{"), 1);
    case "never":
      return new Promise(() => {});
    case "patient":
      setTimeout(() => console.log("late work"), 1);
      return callback(null, "after it");
  }
};
