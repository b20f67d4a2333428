import { type Runtime, unlessGone } from '@caulk/cri';
import type { CallOptions } from '@caulk/grpc';

/** A container's working set. Undefined for one that has just exited. */
export async function askWorkingSet(
  runtime: Runtime,
  containerId: string,
  options: CallOptions,
): Promise<number | undefined> {
  const { stats } =
    (await unlessGone(runtime.call('containerStats', { containerId }, options))) ?? {};
  const bytes = stats?.memory?.workingSetBytes;
  return bytes && Number(bytes.value);
}

/** The node's ID of a container's first process. CRI has it only in the verbose status. */
export async function askPid(
  runtime: Runtime,
  containerId: string,
  options: CallOptions,
): Promise<number | undefined> {
  const reply = await unlessGone(
    runtime.call('containerStatus', { containerId, verbose: true }, options),
  );
  const { pid } = JSON.parse(reply?.info.info ?? '{}') as { pid?: unknown };
  return typeof pid === 'number' && pid > 0 ? pid : undefined;
}
