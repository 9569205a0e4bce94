import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { expect } from "chai";
import { CloudError, exchange, send } from "../../cloud/http";

describe("a request to the cloud", () => {
  let answers, server, url;
  before(async () => {
    server = createServer((_, response) => answers.shift()(response)).listen(0, "127.0.0.1");
    await once(server, "listening");
    url = `http://127.0.0.1:${server.address().port}/`;
  });
  after(() => server.close().closeAllConnections());

  const whole = (response) => response.end("whole");
  const status = (code) => (response) => response.writeHead(code).end();
  const cutShort = (response) =>
    response.writeHead(200, { "content-length": 99 }).write("part", () => response.destroy());
  const failureOf = (call) => call.then(expect.fail, (error) => error);

  it("is sent again after a passing error, or a body that is cut short", async () => {
    answers = [status(503), cutShort, whole];
    expect(await exchange({ url }, text)).to.equal("whole");
  });

  it("is not sent again after a refusal", async () => {
    answers = [status(403), whole];
    expect(await failureOf(send({ url })))
      .to.be.instanceOf(CloudError)
      .and.include({ status: 403 });
  });

  it("does not take its consumer's error for the network's", async () => {
    answers = [whole, whole];
    const full = new Error("The disk is full");
    expect(await failureOf(exchange({ url }, () => Promise.reject(full)))).to.equal(full);
    expect(answers).to.have.length(1);
  });

  it("ends with the signal's reason while it waits for an answer", async () => {
    const controller = new AbortController();
    answers = [() => controller.abort("enough")];
    expect(await failureOf(send({ url, signal: controller.signal }))).to.equal("enough");
  });
});
