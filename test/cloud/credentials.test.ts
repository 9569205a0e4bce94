import { expect } from "chai";
import { scenario } from "../support/scenario";

describe("Application Default Credentials", () => {
  scenario("are found by the bundled command, here from a metadata server, and asked for once", async (rig) => {
    const asked = [];
    const metadata = await rig.serve((request, response) => {
      asked.push(request.url.split("?")[0]);
      const token = JSON.stringify({ access_token: rig.address.token, expires_in: 3600, token_type: "Bearer" });
      const isToken = request.url.includes("/token");
      response.writeHead(200, {
        "metadata-flavor": "Google",
        "content-type": isToken ? "application/json" : "text/plain",
      });
      response.end(isToken ? token : "lanes-sandbox");
    });
    const address = new URL(metadata).host;
    const env = {
      ...rig.asSeenFromAnotherMachine(),
      GOOGLE_OAUTH_ACCESS_TOKEN: undefined,
      METADATA_SERVER_DETECTION: "assume-present",
      GCE_METADATA_HOST: address,
      GCE_METADATA_IP: address,
    };
    expect(await rig.succeeds("list", [], { env })).to.deep.include({ ok: true, lanes: [] });
    expect(asked.filter((path) => path.endsWith("/token"))).to.have.lengthOf(1);
  });
});
