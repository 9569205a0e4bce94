import { STATUS_CODES } from "node:http";
import { ApiError } from "../http";
import type { OperationResource } from "../state";
import type { World } from "../world";
import { link, newId } from "./links";

export interface Target {
  id: string;
  selfLink: string;
}

/** Returns the operation as it is at its start. An ApiError from `work` becomes its error, with `reason` as the code. */
export function startOperation(
  world: World,
  operationType: string,
  target: Target,
  work: () => unknown,
): OperationResource {
  const scope = /\/((?:zones|regions)\/[^/]+)/.exec(target.selfLink)?.[1] ?? "global";
  const name = `operation-${Date.now()}-${newId()}`;
  const now = new Date().toISOString();
  const operation: OperationResource = {
    kind: "compute#operation",
    id: newId(),
    name,
    zone: scope.startsWith("zones/") ? link(scope) : undefined,
    region: scope.startsWith("regions/") ? link(scope) : undefined,
    operationType,
    targetLink: target.selfLink,
    targetId: target.id,
    status: "RUNNING",
    progress: 0,
    insertTime: now,
    startTime: now,
    selfLink: link(`${scope}/operations/${name}`),
  };
  world.state.operations.set(name, operation);
  const fail = (cause: unknown): void => {
    const error = cause instanceof ApiError ? cause : new ApiError(500, "INTERNAL_ERROR", String(cause));
    operation.httpErrorStatusCode = error.status;
    operation.httpErrorMessage = STATUS_CODES[error.status]?.toUpperCase();
    operation.error = { errors: [{ code: error.reason, message: error.message }] };
  };
  void Promise.resolve()
    .then(work)
    .catch(fail)
    .then(() => Object.assign(operation, { status: "DONE", progress: 100, endTime: new Date().toISOString() }));
  return { ...operation };
}
