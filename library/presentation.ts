// How results are laid out, where the terminal shows the same as the dashboard. It is no part of the package's interface.
export { describeAttempt, showTime } from "../stacks/inspect/describe";
export { columnsOf } from "../stacks/plan/results";
