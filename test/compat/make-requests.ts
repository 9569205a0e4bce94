// Requests that between them use every part of the workload's digest. `input` is an attempt that has outputs.
const files = {
  "train.py": "print('trained')\n",
  run: "#!/bin/sh\necho ran\n",
  "Zed/naïve name.txt": "sorted by code unit\n",
  empty: "",
  ".gitignore": "*.log\n",
  "ignored.log": "not sent\n",
  ".env": "NOT=sent\n",
  ".env.example": "SENT=yes\n",
  "lanes.yaml": "hydraCommand: python3 train.py\n",
};
const modes = "chmod +x run; ln -s train.py link";
const commit = `${modes}; git init -q -b main; git add -A; git commit -q -m first`;

export const requestsFor = (input: string) => ({
  "no code, and a command in words": { flags: `-- echo "it's" 'two words' '$HOME'` },
  "setup, variables, a secret, a container and an input": {
    flags: `--workload-cmd 'python train.py' --setup-cmd 'make data' --env b=2 --env A=é --env-pin C=3 --secret API_KEY --container example.invalid/trainer:1 --input data=${input}`,
  },
  "a plain folder": { flags: "--workdir . --workload-cmd ./run", files, prepare: modes, runs: true },
  "a git checkout with local changes": {
    flags: "--workload-cmd ./run",
    files,
    prepare: `${commit}; echo "# changed" >>train.py; echo new >untracked; rm empty`,
    runs: true,
  },
  "a branch of a repository, and Hydra's arguments": {
    flags: "--repo . --repo-branch main --hydra lr=0.1 --hydra 'tags=[a, b]'",
    files,
    prepare: commit,
  },
});
