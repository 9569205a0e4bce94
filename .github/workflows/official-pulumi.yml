# The suite against Pulumi's current release and its own plugins. It still talks only to the sandbox.
name: Official Pulumi
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    env:
      LANES_TEST_TOOLCHAIN: path
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - name: Install Pulumi
        uses: pulumi/actions@v6
        with:
          pulumi-version: latest
      - uses: google-github-actions/setup-gcloud@v2
      - name: Allow the namespaces that the sandbox uses
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build, and download the gcp and command plugins
        run: node scripts/bootstrap.mjs --test-tools
      - run: scripts/loopback-only.sh npm run test:official
      - run: npm run test:package
