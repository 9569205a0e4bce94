// The package's entry. `issue-lanes/operations` has the same less `Lane`, and does not load Pulumi's SDK.
export { Lane, type LaneArgs } from "./lane";
export * from "./operations";
