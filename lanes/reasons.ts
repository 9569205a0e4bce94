// Every value of a result's `reason`. Retries, exit statuses and docs/reasons.md all follow from this table.
import { EXIT } from "../util/errors";

export interface ReasonInfo {
  /** An attempt's status, or `blocked` for a command that was refused or failed. */
  status: "done" | "gate" | "dead" | "stalled" | "blocked";
  /** Whose fault it is. `user` means that the request or the workload must change, `operator` that a person or a tool stepped in. */
  fault: "none" | "user" | "operator" | "cloud" | "lanes" | "unknown";
  meaning: string;
  next: string;
  /** Of `lanes wait` for an attempt, and otherwise of the command that gives the reason. */
  exitCode: number;
  /** `--retries` and plans launch again after it. */
  retried?: boolean;
  /** The request never became a VM, so it cost nothing. */
  noCapacity?: boolean;
  /** If the workload had not begun, it counts towards a boot loop. */
  inBoot?: boolean;
  /** The guest has stopped reporting, though its VM runs. */
  silent?: boolean;
}

const withStatus =
  (status: ReasonInfo["status"], exitCode: number) =>
  (fault: ReasonInfo["fault"], meaning: string, next: string, more: Partial<ReasonInfo> = {}): ReasonInfo => ({
    status,
    exitCode,
    fault,
    meaning,
    next,
    ...more,
  });

const done = withStatus("done", EXIT.ok);
const gate = withStatus("gate", EXIT.gate);
const dead = withStatus("dead", EXIT.dead);
const stalled = withStatus("stalled", EXIT.tryAgain);
const blocked = withStatus("blocked", EXIT.refused);

// One row to a line, so that it reads as a table. The groups are the sections of docs/reasons.md.
// prettier-ignore
export const REASON_GROUPS = {
  "The workload succeeded": {
    completed: done("none", "The command exited 0.", "Fetch the outputs, and run `lanes finalize`."),
    detached_driver: done("none", "The command left processes in the background, and they ended by themselves without a failure. At a blocking gate the status is `gate`.", "Fetch the outputs, and run `lanes finalize`."),
    leftovers_stopped: done("none", "The command succeeded, and Lanes stopped the processes that it left. At a blocking gate the status is `gate`.", "Fetch the outputs, and run `lanes finalize`."),
    lingered: done("none", "The workload said that it had finished, and then sat idle for `--linger`. At a blocking gate the status is `gate`.", "Fetch the outputs, and run `lanes finalize`."),
    leader_done: done("none", "Under `--done-when leader`, this node was stopped because node 0 had finished. Only `nodes[]` shows it.", "Fetch the outputs, and run `lanes finalize`."),
    failed_after_deliverables: done("user", "The command failed after it had created `$EPS_DELIVERABLES_OK_PATH`.", "Fetch the outputs, and read the end of `lanes logs`."),
    blocking_gate: gate("none", "The command exited 0 after it had raised a blocking gate.", "Read the sentinels, and run `lanes park`."),
    parked: gate("none", "`lanes park` stopped the workload at a blocking gate. If `lanes finalize` stopped it with no gate raised, the status is `dead`.", "Decide, and launch the next stage."),
  },
  "The workload failed": {
    workload_failed: dead("user", "The command exited with the status in `exit_code`.", "Read `lanes logs`, and mend the workload."),
    killed_by_signal: dead("user", "A signal killed the command.", "Read `lanes logs`, and mend the workload."),
    detached_driver_failed: dead("user", "The driver that the command left in the background failed.", "Read `lanes logs`, and mend the workload."),
    oom_killed: dead("user", "The kernel killed a process for lack of memory. `exit_code` is 137 if the command exited 0 all the same.", "Resume on a machine with more memory."),
    disk_full: dead("user", "The disk filled up, even if the command exited 0.", "Raise `--boot-disk-gb`, and resume.", { inBoot: true }),
    missing_outputs: dead("user", "The command exited 0, but an `--output` matches nothing.", "Mend the workload or `--output`. `lanes finalize` then needs `--skip-confirm-artifacts`."),
    unpushed_commits: dead("user", "The command exited 0, but made commits that it did not push. `exit_code` is 86.", "Fetch `unpushed.bundle`, and mend the workload."),
    setup_failed: dead("user", "Getting the code, the setup, the container or an input failed or ran past `--setup-timeout`, or a secret could not be read (`exit_code` 78). The workload never began.", "Read `lanes logs --setup`, and mend the setup.", { inBoot: true }),
    nodes_unreachable: dead("user", "The nodes could not reach each other, so no workload began.", "Run `lanes init`, which adds the firewall rule."),
    peer_failed: dead("none", "This node was stopped because another had failed. The lane's own reason is that other node's.", "Read `lanes logs --node` for the node in `failed_node`."),
    idle_gpu: dead("user", "The GPUs sat unused for `--idle-gpu-limit`, so Lanes stopped the workload.", "Read `lanes logs`, and mend the workload."),
    run_limit: dead("user", "The run limit came. To have time to save, the guest stops the workload early: by 330 s unless `--save-timeout` is set, or by a quarter of a short limit.", "Raise `--max-run-duration` or `--max-cost`, and resume."),
  },
  "The cloud ended the attempt": {
    preempted: dead("cloud", "Compute Engine took a Spot VM back.", "Launch again with `--resume-from last`. `--retries` does that for you.", { retried: true }),
    host_maintenance: dead("cloud", "Compute Engine was about to stop the VM for maintenance of its host, or did.", "Launch again with `--resume-from last`. `--retries` does that for you.", { retried: true }),
    host_error: dead("cloud", "The VM's host failed.", "Launch again with `--resume-from last`. `--retries` does that for you.", { retried: true }),
    gpu_unavailable: dead("cloud", "The GPUs did not work after setup, so the workload never began.", "Launch again with `--resume-from last`. `--retries` does that for you.", { retried: true }),
    node_not_ready: dead("cloud", "One of several nodes did not become ready in time, so no workload began.", "Launch again with `--resume-from last`. `--retries` does that for you.", { retried: true }),
    node_silent: dead("cloud", "One of several nodes missed ten heartbeats, so the others saved and ended.", "If its VM still runs, run `lanes cancel`. Launch again with `--resume-from last`. `--retries` does both for you.", { retried: true, silent: true }),
    capacity_lost: dead("cloud", "Compute Engine dropped the request before there was a VM, or gave only some of the nodes.", "Launch again with `--resume-from last`. `--retries` does that for you.", { retried: true, noCapacity: true }),
    queue_timeout: dead("cloud", "The request waited in Compute Engine's queue for too long.", "Launch again with `--resume-from last`. `--retries` does that for you.", { retried: true, noCapacity: true }),
    rebooted: dead("cloud", "The machine was rebooted, or stopped without warning. Its next boot saved, since a workload never runs twice.", "Launch again once, and then ask a person."),
    network_lost: dead("cloud", "The guest reached neither the metadata server nor Cloud Storage for ten heartbeats.", "Launch again once, and then ask a person."),
  },
  "Someone ended the attempt": {
    cancelled: dead("operator", "`lanes cancel`, `--replace` or `pulumi destroy` stopped the workload. A launch that a cancel overtakes also ends with this reason, with the status `blocked` and exit 2.", "Find out who ended it, and why, before you launch again."),
    superseded: dead("operator", "Another launch had taken the lane before this VM booted.", "Find out who ended it, and why, before you launch again."),
    deleted_outside: dead("operator", "Something other than Lanes deleted the VM.", "Find out who ended it, and why, before you launch again."),
    shut_down: dead("operator", "Something other than Lanes stopped the VM.", "Find out who ended it, and why, before you launch again."),
    need_failed: dead("none", "The lane is part of a submitted plan, and a lane that it needs did not succeed.", "See `lanes plan status`."),
    launch_incomplete: dead("operator", "The launch ended before it had made a VM, or all of its nodes.", "Run the same launch again."),
  },
  "The guest failed, or fell silent": {
    supervisor_killed: dead("lanes", "The guest's supervisor died. A second one stopped the workload and saved.", "Launch again once, and then ask a person."),
    supervisor_frozen: dead("lanes", "The guest's supervisor froze. A second one stopped the workload and saved.", "Launch again once, and then ask a person."),
    supervisor_error: dead("lanes", "The guest's supervisor met an error, and still saved.", "Launch again once, and then ask a person.", { inBoot: true }),
    supervisor_failed: dead("user", "The guest's supervisor could not run, so the disk is kept.", "Use an image with Python 3.10 or later.", { inBoot: true }),
    heartbeat_lost: dead("unknown", "The guest has missed 30 heartbeats.", "The VM still bills. Run `lanes cancel`, and then `lanes rescue`.", { silent: true }),
    guest_never_reported: dead("unknown", "The VM has run for 30 heartbeats, and its guest has sent none.", "The VM still bills. Run `lanes cancel`, and then `lanes rescue`.", { silent: true, inBoot: true }),
    no_report: dead("unknown", "The guest published its last phase, but no report. The status follows that phase.", "Run `lanes rescue`."),
    stopped_without_report: dead("unknown", "The VM is off, and its report did not arrive.", "Run `lanes rescue`, after which the guest's own reason appears."),
    record_damaged: dead("unknown", "`lanes cancel` freed a lane whose VM was gone and whose result could not be read.", "Fetch what was saved."),
    instance_vanished: dead("unknown", "The VM is gone, and left no report.", "Launch again once, and then ask a person."),
  },
  "The attempt has not ended, and may be in trouble": {
    heartbeat_late: stalled("unknown", "The guest has missed four heartbeats.", "Poll again."),
    silent_over_budget: stalled("user", "The workload is past twice its `--time-budget-hours`, and its log has been silent for that budget, 30 minutes or 60 heartbeats, whichever is shortest.", "Read `lanes logs`, and cancel the lane if it hangs."),
    stopping: stalled("unknown", "The VM is shutting down, and may be saving. Any other passing status of Compute Engine appears in the same way, such as `repairing`.", "Poll again."),
    wait_timeout: stalled("none", "`lanes wait` reached its `--timeout`. The status is still the lane's own.", "Wait again."),
  },
  "The request must change": {
    usage: blocked("user", "A command, flag or argument is missing or unknown.", "See `--help`."),
    unsupported_flag: blocked("user", "`--backend` names a cloud other than Compute Engine.", "Leave it out."),
    invalid_settings: blocked("user", "A flag, a variable or lanes.yaml has a value that is not valid.", "Do as the note says."),
    missing_settings: blocked("user", "No project or no bucket is set.", "Run `lanes init`, or pass `--sandbox`."),
    invalid_issue: blocked("user", "The issue is not a positive whole number.", "Mend `--issue`."),
    invalid_lane_suffix: blocked("user", "The suffix would not fit in a VM's name.", "Mend `--lane-suffix`."),
    invalid_stack_name: blocked("user", "A Pulumi stack's name is no lane's name.", "Name the stack `issue-N` or `issue-N-suffix`."),
    invalid_workload: blocked("user", "The command is missing, empty or given twice.", "Give it once."),
    workload_cmd_lane_env_unbound: blocked("user", "With `--strict-workload-cmd-env`, the command reads a variable which the VM will not have.", "Pass the variable, or give it a default."),
    invalid_workdir: blocked("user", "The folder with the code cannot be sent.", "Do as the note says."),
    invalid_repo: blocked("user", "The repository cannot be read, or its URL holds credentials.", "Do as the note says."),
    invalid_branch: blocked("user", "The branch's name is not valid.", "Mend `--repo-branch`."),
    branch_not_on_remote: blocked("user", "The remote has no such branch or tag.", "Push it."),
    invalid_requirements: blocked("user", "The requirements file, or one that it names, is not in the code.", "Do as the note says."),
    code_too_large: blocked("user", "The code is past its size limit.", "List the data in `.gitignore`, and use `--input`."),
    metadata_too_large: blocked("user", "The command and its variables do not fit in the VM's metadata.", "Move the long text into a file in the code."),
    missing_secret: blocked("user", "A secret has no value.", "Set it in the environment or in `.env`."),
    invalid_secret: blocked("user", "A secret's value is too short, too long or ambiguous.", "Do as the note says."),
    secret_exposed: blocked("user", "An option or a file of the code holds a secret's value.", "Remove the value from there."),
    hub_repo_public: blocked("user", "The dataset on the Hub is public.", "Make it private, or pass `--hub-allow-public`."),
    hub_repo_unusable: blocked("user", "`HF_TOKEN` cannot reach the dataset.", "Create the dataset, or mend the token."),
    unknown_intent: blocked("user", "The intent is missing or unknown.", "Choose one of those in the note."),
    unknown_gpu: blocked("user", "`--gpu` names a GPU that Lanes does not know.", "Choose one of those in the note, or see `lanes gpus`."),
    unknown_reservation: blocked("user", "There is no reservation of that name.", "Mend `--reservation`."),
    reservation_mismatch: blocked("user", "The reservation has another machine or zone than the launch asks for, or too few places.", "Change what the note names, or leave out `--reservation`."),
    gpus_machine_mismatch: blocked("user", "The machine does not come with that many GPUs.", "Choose a count from the note."),
    no_machine_fits: blocked("user", "No machine meets all the limits in any of the zones.", "Loosen the limit that the note names."),
    boot_loop: blocked("user", "This workload has died in boot twice in a row on every machine that fits.", "Read `lanes logs --setup`, and mend the code or the setup."),
    input_not_found: blocked("user", "An input's source or revision does not exist, or has no files.", "Mend the source. For a private one on the Hub, pass `--secret HF_TOKEN`."),
    input_forbidden: blocked("user", "You or the VMs' account may not read an input.", "Do what the note says, such as `lanes init --read-bucket`."),
    invalid_input: blocked("user", "An input has a name or a kind of file that cannot be put in its folder.", "Rename or remove what the note names."),
    input_too_large: blocked("user", "The inputs do not fit the disk, or one has too many files.", "Raise `--boot-disk-gb`, or pack the files."),
    input_changed: blocked("user", "An input changed while it was sent, or a retry cannot have the data of the first try.", "Launch again without `--retries`, to start over with today's data."),
    nothing_to_resume: blocked("user", "The attempt to resume from, or to take as an input, saved no outputs.", "Name another, or run `lanes rescue` first."),
    cannot_rerun: blocked("user", "The attempt's spec or its code is no longer in the bucket.", "Pass `--workdir`, or launch it anew."),
    partial_attempt: blocked("user", "That attempt has unsaved files.", "Run `lanes rescue` first, or pass `--allow-partial`."),
    request_id_reused: blocked("user", "This `--request-id` has already launched another workload.", "Use a new id."),
    request_replayed: blocked("user", "Under plain Pulumi, the request id belongs to an earlier attempt of the lane.", "Use a new id."),
    invalid_plan: blocked("user", "The plan has a mistake.", "Mend the line that the note names."),
    cost_cap_reached: blocked("user", "The plan's `maxCost` has too little left for the lane.", "Raise it, and run the plan again."),
    invalid_folder: blocked("user", "The folder to fetch into cannot be used.", "Fetch into another."),
    port_unusable: blocked("user", "The dashboard cannot listen on that port.", "Leave out `--port`."),
    gcloud_missing: blocked("user", "`lanes ssh` could not start gcloud.", "Install the Google Cloud CLI."),
    sandbox_error: blocked("user", "The sandbox did not start, or cannot do what was asked.", "Do as the note says."),
  },
  "The lane is not in a state for the command": {
    lane_busy: blocked("user", "Another workload is live on the lane. With exit 75, the lane was still being launched or saved when the wait for it ended.", "Use another `--lane-suffix`, or pass `--replace`. After exit 75, run the command again."),
    owned_by_another: blocked("user", "The live attempt is someone else's.", "Ask its owner, or pass `--force`."),
    name_taken: blocked("user", "A VM or a disk that Lanes did not make has the lane's name.", "Use another `--lane-suffix`."),
    wrong_project: blocked("user", "The lane's VM is in another project.", "Pass that project."),
    missing_handle_sidecar: blocked("user", "There is no such lane, or its handle file cannot be used. Poll gives it the status `dead`.", "Check `--lane-suffix`, or see `lanes list`."),
    unknown_node: blocked("user", "The attempt has no node of that number.", "Choose one of those in the note."),
    unknown_attempt: blocked("user", "The lane has no such attempt. Poll gives it the status `dead`.", "Poll the lane for its latest."),
    lane_live: blocked("user", "The attempt has not ended, so it cannot be rescued.", "Run `lanes wait`."),
    lane_relaunched: blocked("user", "The stack holds another live attempt by now, so it is kept.", "Poll the lane."),
    nothing_to_rescue: blocked("user", "The attempt has no disk or snapshot that Lanes can boot.", "Fetch what was saved."),
    no_running_vm: blocked("user", "There is no running VM to connect to.", "Use `lanes logs` or `lanes fetch`."),
    nothing_selected: blocked("user", "A glob of `fetch --only` matches nothing.", "Give a path in the target folder."),
    code_unavailable: blocked("user", "The code that the attempt ran cannot be fetched.", "Fetch without `--code`."),
    not_on_hub: blocked("user", "The attempt has no copy on the Hub.", "Fetch from the record."),
    not_at_gate: blocked("user", "The lane is not at a blocking gate.", "Use `lanes finalize` or `lanes cancel`."),
    unknown_plan: blocked("user", "No plan with that issue and name has been run or submitted.", "Check `--issue` and `--name`, or give the plan's file."),
    plan_busy: blocked("user", "A local `plan run` has the plan that was to be submitted, the runner has the plan that was to be rerun locally, or a lane that `--rerun` would run again still runs.", "Do as the note says."),
    already_decided: blocked("user", "The gate already has another decision.", "After a rejection, run the plan with `--rerun-failed`."),
    confirm_artifacts_failed: blocked("user", "The lane has not ended, or an `--output` matches nothing. Nothing was deleted.", "Wait, or pass `--skip-confirm-artifacts`.", { exitCode: EXIT.unverified }),
    upload_verification_failed: blocked("user", "A file is not in the record, or has changed there. Nothing was deleted.", "Run `lanes rescue`, or pass `--skip-confirm-artifacts`.", { exitCode: EXIT.unverified }),
    sentinels_not_saved: blocked("user", "The gate's sentinels are only on the disk. Nothing was deleted.", "Run `lanes rescue`.", { exitCode: EXIT.unverified }),
  },
  "The same request may work later": {
    no_compute_available: blocked("cloud", "No rung of the ladder had capacity or quota.", "Keep trying with `--queue-timeout`, or look further with `--region`.", { retried: true }),
    lookup_failed: blocked("cloud", "A call to the cloud gave no usable answer, which says nothing about the lane. Poll gives it the status `stalled`.", "Run the command again."),
    login_expired: blocked("operator", "Your Google login has expired, or there is none. Poll gives it the status `stalled`, and a wait goes on once there is a new one.", "Run `gcloud auth application-default login`."),
    interrupted: blocked("operator", "Ctrl-C or a signal ended the command, and not the lane. After SIGTERM the exit status is 143.", "Run the command again, or cancel the lane if the note says that it bills.", { exitCode: EXIT.interrupted }),
    listing_failed: blocked("cloud", "The project could not be listed whole, so there is no audit.", "Run the command again.", { exitCode: EXIT.unverified }),
    gcloud_create_timeout_still_provisioning: blocked("cloud", "The VM is still being created.", "Run the same launch again, or `lanes cancel`.", { exitCode: EXIT.tryAgain }),
    launch_unconfirmed: blocked("cloud", "The update failed, and the VM may exist.", "Run the same launch again. It never starts a second VM.", { exitCode: EXIT.tryAgain }),
    launched_but_unread: blocked("cloud", "The lane runs, but could not be read back.", "Do not launch again. Run `lanes poll`."),
    stop_unconfirmed: blocked("cloud", "The VM did not stop in time, and may be billing.", "Run the command again."),
    delete_unconfirmed: blocked("cloud", "The VM still exists after several deletions, and may be billing.", "Run the command again."),
    delete_failed: blocked("cloud", "`lanes audit --delete` could not delete something.", "Run the command again."),
    unsaved_evidence: blocked("cloud", "The disk has unsaved evidence and its snapshot failed, so it is kept.", "Run the command again, or pass `--discard-evidence`."),
    rescue_incomplete: blocked("unknown", "The rescue could not save everything, so the disk is still kept.", "Mend the cause in the note, and rescue again.", { exitCode: EXIT.unverified }),
    fetch_verification_failed: blocked("unknown", "Some files could not be fetched and verified. The status is still the lane's own.", "Fetch again.", { exitCode: EXIT.unverified }),
    lane_contended: blocked("operator", "Another launch took the lane at the same moment.", "Run the command again."),
    stack_locked: blocked("operator", "Another process holds the stack's lock.", "Run the command again.", { exitCode: EXIT.tryAgain }),
    gcp_attempt_cap_exceeded: blocked("unknown", "The lane has had `--max-attempts-per-day` VMs in 24 hours.", "Find out why they ended, or raise the limit."),
    toolchain_missing: blocked("unknown", "Pulumi could not be installed.", "Install Pulumi, and put it on `PATH`."),
    stack_init_failed: blocked("unknown", "Pulumi could not make the lane's stack.", "Run `lanes doctor`."),
    launch_failed: blocked("unknown", "Pulumi failed before it had asked for a VM.", "Run the launch with `--debug`."),
    create_failed: blocked("unknown", "The VM could not be created, and not for lack of capacity.", "Mend what the note names, or run `lanes doctor`."),
    destroy_failed: blocked("unknown", "Pulumi could not destroy the stack.", "Run the command again."),
    unexpected: blocked("lanes", "Lanes itself failed. The result has `detail`, and no status.", "Run the command again, and report the fault.", { exitCode: EXIT.unexpected }),
  },
  "Setting up a project": {
    bucket_taken: blocked("user", "The bucket's name belongs to someone else.", "Name another bucket."),
    service_account_unusable: blocked("user", "The VMs' account is missing or disabled.", "Do as the note says."),
    role_differs: blocked("user", "One of Lanes' custom roles has other permissions than it should.", "Run the command in the note."),
    settings_exist: blocked("user", "lanes.yaml already has other values.", "Pass `--overwrite`."),
    settings_unwritable: blocked("user", "The project is ready, but lanes.yaml cannot be written.", "Mend the folder's permissions, and run `lanes init` again."),
    init_denied: blocked("unknown", "You lack a permission, or an API is off.", "Do as the note says."),
    init_failed: blocked("unknown", "Pulumi failed while it prepared the project.", "Run `lanes init` again."),
    runner_absent: blocked("user", "There is no runner. Poll gives a lane that waits for it the status `stalled`.", "Run the command in the note."),
    runner_outdated: blocked("user", "The runner has an older version of Lanes.", "Run `lanes runner update`."),
    runner_failing: blocked("unknown", "The runner's last execution failed, or its schedule does not start it. Poll gives a lane that waits for it the status `stalled`.", "Read `lanes runner logs`, and run `lanes runner update`.", { exitCode: EXIT.dead }),
    runner_busy: blocked("user", "The runner still has work, so it was not removed.", "Cancel the work, or pass `--force`."),
    checks_failed: blocked("user", "A check of `lanes doctor` failed. The result has no status.", "Follow that check's `mend`.", { exitCode: EXIT.dead }),
    checks_unknown: blocked("unknown", "A check of `lanes doctor` could not be made. The result has no status.", "Follow that check's `mend`.", { exitCode: EXIT.unverified }),
  },
};

type KeysOfEach<Group> = Group extends unknown ? keyof Group : never;
export type Reason = KeysOfEach<(typeof REASON_GROUPS)[keyof typeof REASON_GROUPS]>;

export const REASONS = Object.assign({}, ...Object.values(REASON_GROUPS)) as Record<Reason, ReasonInfo>;

/** A reason that was read from a record may be a newer guest's, and then nothing is known of it. */
export const aboutReason = (reason: string | null | undefined): Partial<ReasonInfo> =>
  reason && Object.hasOwn(REASONS, reason) ? REASONS[reason as Reason] : {};

export const isRetried = (reason: string | null | undefined): boolean => aboutReason(reason).retried === true;
