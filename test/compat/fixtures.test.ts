import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { expect } from "chai";
import { filesIn } from "./fixture";
import { RELEASES } from "./releases";

/** Add a line for a new release. Never change one. */
const CHECKSUMS = {
  "format-1": "99c4e826fb556750381d79be3e7a467b6e96ac6823bf3b5450ef8263951799e1",
};

const TRACES = [
  // The guest's own scratch folder is the same on every VM.
  /(?<![\w}).-])\/(home|Users|root|tmp(?!\/eps_scratch)|var\/folders|private|mnt|media|work|nix)\/[\w.-]+/g,
  /"(host|hostname)": ?"(?!workstation")[^"]+"/g,
  /"(user|username)": ?"[^"]+"/g,
  /"(folder|workdir)": ?"\/(?!srv\/)[^"]*"/g,
  /project:\/\/\/(?!(\.\.\/)+lanes\/(dist|node_modules)\/)[^"]*/g,
  /\b[\w.-]+@(?![\w.-]*(\.invalid|\.gserviceaccount\.com)\b)[\w-]+\.[a-z.]+/g,
  /\b127\.0\.0\.1:\d+/g,
];

/** The text of some bytes, and of all that is packed into them: by gzip, in base64, or as JSON in a JSON string. */
function textsIn(bytes: Buffer): string[] {
  if (bytes.subarray(0, 3).toString("hex") === "1f8b08") return textsIn(gunzipSync(bytes));
  const text = bytes.toString("latin1");
  const encoded = text.replaceAll("\\n", "\n").match(/[A-Za-z0-9+/]{24,}/g) ?? [];
  return [
    text.replace(/\\+(["/])/g, "$1").replace(/\\+n/g, "\n"),
    ...encoded.flatMap((run) => textsIn(Buffer.from(run, "base64"))),
  ];
}

const tracesIn = (bytes: Buffer) =>
  textsIn(bytes).flatMap((text) => TRACES.flatMap((trace) => text.match(trace) ?? []));

describe("the frozen fixtures", () => {
  it("are searched inside gzip, base64 and JSON strings", () => {
    const stdin = JSON.stringify({ stdin: JSON.stringify({ launcher: { host: "laptop" } }) });
    const script = `INPUT='${Buffer.from("python /home/someone/train.py").toString("base64")}'`;
    expect(tracesIn(gzipSync(stdin + script))).to.deep.equal(['"host":"laptop"', "/home/someone"]);
  });

  for (const release of RELEASES) {
    const files = filesIn(release).map((name) => ({ name, bytes: readFileSync(join(release, name)) }));

    it(`of ${basename(release)} have no path, host or user of the machine that made them`, () => {
      const found = files.flatMap(({ name, bytes }) => tracesIn(bytes).map((trace) => `${name}: ${trace}`));
      expect(found).to.deep.equal([]);
    });

    it(`of ${basename(release)} have not been edited`, () => {
      const hash = createHash("sha256");
      for (const { name, bytes } of files) hash.update(`${name}\0${bytes.length}\0`).update(bytes);
      expect(hash.digest("hex")).to.equal(CHECKSUMS[basename(release)]);
    });
  }
});
