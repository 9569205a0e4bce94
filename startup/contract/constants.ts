// The values that the guest and the client must agree on. They stand in constants.json, which the guest reads too.
import constants from "./constants.json";

/**
 * Keys of the VM's metadata. The startup script runs only on a machine where `attempt` names its own attempt.
 * A `StopRequest` in `stop` asks the guest to stop the workload and save.
 */
export const METADATA_KEYS = constants.metadataKeys;

/** From each value of the metadata key `stop` to the reason that the attempt then ends with. */
export const STOP_REQUESTS = constants.stopRequests;
export type StopRequest = keyof typeof STOP_REQUESTS;

/** The guest publishes its guest attributes under this name, as in `eps/phase`. */
export const ATTRIBUTE_NAMESPACE = constants.attributeNamespace;

/** From each phase that a guest can end in to the attempt's status: `done`, `gate` or `dead`. */
export const STATUS_OF_PHASE = constants.terminalPhases;
export type TerminalPhase = keyof typeof STATUS_OF_PHASE;
export const TERMINAL_PHASES = Object.keys(STATUS_OF_PHASE) as readonly TerminalPhase[];

/** The `format` that the guest writes into each of its JSON files. */
export const GUEST_FORMATS = constants.formats;

/**
 * The objects that the guest writes or reads. A folder's name ends in a slash.
 * `lease` is in the lane's folder, the two `hub…` files are only on the Hub, and the rest are in the attempt's record.
 */
export const OBJECT_NAMES = constants.objectNames;

/** A chunk of the log is named by its offset, padded with zeros to this width so that the names sort in order. */
export const LOG_OFFSET_DIGITS = constants.logOffsetDigits;

/** A status has at least this many of the newest sentinels. */
export const SENTINELS_IN_STATUS = constants.sentinelsInStatus;

/** The name of the file that marks a finished workload. The guest writes it if the workload did not. */
export const COMPLETION_SENTINEL = constants.completionSentinel;

/** The guest sets these variables and relies on them, so a launch may not pass them. */
export const RESERVED_VARIABLES: readonly string[] = constants.reservedVariables;
