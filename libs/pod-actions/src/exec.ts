import { hasStatus, status } from '@caulk/grpc';
import type { Scope } from '@caulk/scope';
import { type ActionTarget, failed, MAX_OUTPUT_BYTES, type Outcome, PASSED } from './target.js';

/** How long past a command's timeout the runtime may take to say so. */
const RUNTIME_SLACK_MS = 30_000;
/** Linux runs no longer one. runc hangs on the error for one much longer, and then so does a stop. */
const MAX_PROGRAM_BYTES = 4_096;
const MAX_QUOTED_LENGTH = 1_000;

/**
 * Runs a command in the container, for as long as `scope` lasts if `timeoutSeconds` is 0.
 * Only the runtime's word makes a timeout a failure: a runtime that hangs throws instead.
 */
export async function execute(
  owner: Scope,
  command: string[],
  timeoutSeconds: number,
  { runtime, containerId }: ActionTarget,
): Promise<Outcome> {
  if (Buffer.byteLength(command[0] ?? '') > MAX_PROGRAM_BYTES) {
    return failed(
      `the program's name is over ${MAX_PROGRAM_BYTES} bytes: give a script to \`sh -c\``,
    );
  }
  await using scope = owner.child('exec');
  if (timeoutSeconds > 0) {
    scope.after(timeoutSeconds * 1000 + RUNTIME_SLACK_MS, () => {
      scope.end(new Error('the container runtime does not answer'));
    });
  }
  const whole = JSON.stringify(command);
  const what = whole.length > MAX_QUOTED_LENGTH ? `${whole.slice(0, MAX_QUOTED_LENGTH)}…` : whole;
  try {
    const { exitCode, stdout, stderr } = await runtime.call(
      'execSync',
      { containerId, cmd: command, timeout: BigInt(timeoutSeconds) },
      { signal: scope.signal, timeoutMs: Infinity },
    );
    if (exitCode === 0) return PASSED;
    const output = Buffer.concat([stdout, stderr]).toString('utf8', 0, MAX_OUTPUT_BYTES).trim();
    return failed(`${what} exited with ${exitCode}${output && `: ${output}`}`);
  } catch (error) {
    if (!hasStatus(error, status.DEADLINE_EXCEEDED)) throw error;
    return { ...failed(`${what} timed out after ${timeoutSeconds} s`), commandTimedOut: true };
  }
}
