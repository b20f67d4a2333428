import { hasStatus, status } from '@caulk/grpc';
import { CgroupDriver } from '@caulk/proto/cri';
import * as z from 'zod';
import type { Runtime } from './runtime.js';

const containerdConfig = z.object({
  /** For the shim that containerd had before runc's own. */
  systemdCgroup: z.boolean().optional(),
  containerd: z.object({
    defaultRuntimeName: z.string(),
    runtimes: z.record(
      z.string(),
      z.object({
        runtimeType: z.string(),
        options: z.object({ SystemdCgroup: z.boolean().optional() }).nullish(),
      }),
    ),
  }),
});

const cniPlugin = z.object({
  type: z.string().optional(),
  capabilities: z.record(z.string(), z.boolean()).nullish(),
});
const cniConfig = z.object({
  Networks: z.array(
    z.object({ Config: z.object({ Plugins: z.array(z.object({ Network: cniPlugin })) }) }),
  ),
});

/** A part of containerd's verbose status. Undefined for a runtime that has none in that form. */
async function statusPart<T>(
  runtime: Runtime,
  name: string,
  schema: z.ZodType<T>,
  signal?: AbortSignal,
): Promise<T | undefined> {
  const { info } = await runtime.call('status', { verbose: true }, { signal });
  return schema.safeParse(JSON.parse(info[name] ?? 'null')).data;
}

/** Undefined if the runtime does not say. containerd has a call for it only since 2.0. */
export async function askCgroupDriver(
  runtime: Runtime,
): Promise<'cgroupfs' | 'systemd' | undefined> {
  try {
    const { linux } = await runtime.call('runtimeConfig', {});
    if (linux) return linux.cgroupDriver === CgroupDriver.SYSTEMD ? 'systemd' : 'cgroupfs';
  } catch (error) {
    if (!hasStatus(error, status.UNIMPLEMENTED)) throw error;
  }
  const config = await statusPart(runtime, 'config', containerdConfig);
  if (!config) return undefined;
  const { defaultRuntimeName, runtimes } = config.containerd;
  // As containerd 2 answers: by the first handler that is runc's, with the default one first.
  const runc = [runtimes[defaultRuntimeName], ...Object.values(runtimes)].find((handler) =>
    handler?.runtimeType.startsWith('io.containerd.runc.'),
  );
  if (config.systemdCgroup === true || runc?.options?.SystemdCgroup) return 'systemd';
  return runc && 'cgroupfs';
}

export const NO_HOST_PORTS =
  'no plugin of the CNI configuration maps host ports: add portmap, with the capability portMappings';

/** True only where the runtime shows its network. Cilium maps host ports without being asked. */
export async function dropsHostPorts(runtime: Runtime, signal?: AbortSignal): Promise<boolean> {
  const { Networks = [] } = (await statusPart(runtime, 'cniconfig', cniConfig, signal)) ?? {};
  const plugins = Networks.flatMap(({ Config }) => Config.Plugins.map(({ Network }) => Network));
  return (
    plugins.some(({ type }) => type !== 'loopback') &&
    !plugins.some(({ type, capabilities }) => capabilities?.portMappings ?? type === 'cilium-cni')
  );
}

/** The image of pods' sandboxes. containerd 2 does not name it, but pins it. */
export async function askSandboxImage(
  runtime: Runtime,
  signal: AbortSignal,
): Promise<string | undefined> {
  const schema = z.object({ sandboxImage: z.string().min(1) });
  return (await statusPart(runtime, 'config', schema, signal))?.sandboxImage;
}
