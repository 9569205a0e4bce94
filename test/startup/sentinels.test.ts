import { join } from "node:path";
import { expect } from "chai";
import { runGuest } from "../support/guest";
import { ENCODINGS, utf32 } from "../support/saved-as";
import { scenario } from "../support/scenario";

const sentinel = (more) => `{\n"sentinel_schema_version": 1,\n"kind": "k",\n"version": 1,\n${more}\n}\n`;
const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
const CLEAN = sentinel('"gate": "review", "blocks_pipeline": false, "note": "café\\nau lait"');
const AS_CLEAN = { kind: "k", version: 1, gate: "review", blocks_pipeline: false, note: "café\nau lait" };

const VALID = [
  ...[...Object.values(ENCODINGS), utf32].map((save) => [save(CLEAN.replaceAll("\n", "\r\n")), AS_CLEAN]),
  ...['" False "', '"no"', "0"].map((no) => [CLEAN.replace("false", no), AS_CLEAN]),
  [CLEAN.replace('"version": 1', '"version": "1"'), AS_CLEAN],
  [CLEAN.replace("\\n", "\r\n"), AS_CLEAN],
  [CLEAN.replace('"gate": "review"', '"Gate ": " review"').replace("blocks_p", "blocksP"), AS_CLEAN],
  [CLEAN.replace("1", '" 1.0"').replace('"k"', '"k "').replace('"note"', '"note": null, "payload"'), AS_CLEAN],
  [
    sentinel('"note": [NaN, 1e999, 0.5, -3], "task_id": 9007199254740993'),
    { note: ["NaN", "1e999", 0.5, -3], task_id: "9007199254740993" },
  ],
  [sentinel(`"note": ${nested(63)}`), { note: JSON.parse(nested(63)) }],
];
const INVALID = [
  ...[64, 700, 100_000].map((depth) => [sentinel(`"note": ${nested(depth)}`), "nested more than 64 deep"]),
  [Buffer.from(CLEAN, "latin1"), "not UTF-8"],
  [sentinel('"note": 1,'), "it is not JSON"],
  ["\r\n", "it is empty"],
  [CLEAN.padEnd(2 ** 20), "larger than 1048576 bytes"],
];

describe("sentinels as people save them", () => {
  scenario("give the same result as clean ones, or an error that names the cause", async (rig) => {
    VALID.forEach(([content], index) => rig.write(`code/issue-7-valid-${index}.json`, content));
    INVALID.forEach(([content], index) => rig.write(`code/issue-7-invalid-${index}.json`, content));
    rig.write("code/issue-7-z.JSON", sentinel('"GATE": "last"'));
    const command =
      'cp issue-7-* "${EPS_LOG_PATH%/*}"; cd "${EPS_LOG_PATH%/*}"; mkfifo issue-7-pipe.json; mkdir issue-7-folder.json';
    await runGuest(rig, command, { workdir: join(rig.cwd, "code") });

    const result = await rig.succeeds("poll --issue 7");
    const named = (list, name) => list.find((each) => each.name === `issue-7-${name}.json`);
    expect(result).to.include({ status: "gate", gate: "last", persist: "ok" });
    VALID.forEach(([, fields], index) =>
      expect(named(result.sentinels, `valid-${index}`), `${index}`).to.deep.include(fields),
    );
    INVALID.forEach(([, cause], index) =>
      expect(named(result.sentinel_errors, `invalid-${index}`).problem).to.include(cause),
    );
    for (const name of ["pipe", "folder"])
      expect(named(result.sentinel_errors, name).problem).to.equal("it is not a regular file");
  });
});
