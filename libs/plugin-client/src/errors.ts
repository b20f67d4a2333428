import { hasStatus, status } from '@caulk/grpc';
import { messageOf } from '@caulk/scope';

const MAX_QUOTED_LENGTH = 320;
const MAX_CAUSE_LENGTH = 1_000;

/** A plugin's text, cut to a length that is safe to keep, log and publish. */
export function clip(text: string, length = MAX_QUOTED_LENGTH): string {
  // Copied, since a slice would keep the whole of the original alive.
  return text.length > length ? `${Buffer.from(text.slice(0, length)).toString()}...` : text;
}

export function quote(text: string): string {
  return JSON.stringify(clip(text));
}

/** Why a call to a plugin failed, in words that its author can act on. */
export function causeOf(error: unknown, timeoutMs?: number): string {
  if (!hasStatus(error)) return clip(messageOf(error), MAX_CAUSE_LENGTH);
  const details = clip(error.details, MAX_CAUSE_LENGTH);
  if (error.code === status.DEADLINE_EXCEEDED && timeoutMs !== undefined) {
    return `no answer in ${timeoutMs} ms`;
  }
  if (error.code === status.INTERNAL && details.startsWith('Response message parsing error')) {
    return `the reply has the wrong shape (${details}): build the plugin from the published API`;
  }
  return error.code === status.UNKNOWN ? details : `${status[error.code]}: ${details}`;
}

/** Runs one call, and says which one failed. */
export async function step<T>(what: string, timeoutMs: number, call: Promise<T>): Promise<T> {
  try {
    return await call;
  } catch (error) {
    throw new Error(`${what}: ${causeOf(error, timeoutMs)}`, { cause: error });
  }
}
