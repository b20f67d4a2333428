import type { Runtime } from '@caulk/cri';
import type { RuntimeHandlerFeatures } from '@caulk/proto/cri';
import type { Scope } from '@caulk/scope';

/** The first releases that read CRI's `CDI_devices`. An older one drops the field unread. */
const FIRST_WITH_CDI = new Map([
  ['containerd', [1, 7, 2]],
  ['cri-o', [1, 28, 0]],
]);

/** The same for a mount's `image`, where an older one would mount nothing, and for its subPath. */
const FIRST_WITH_IMAGE_VOLUMES = new Map([
  ['containerd', { whole: [2, 1], subPath: [2, 2] }],
  ['cri-o', { whole: [1, 31], subPath: [1, 33] }],
]);

function isAtLeast(version: string, first: number[] | undefined): boolean {
  const numbers = /(\d+)\.(\d+)\.(\d+)/.exec(version)?.slice(1).map(Number) ?? [];
  const ahead = first?.map((part, at) => (numbers[at] ?? 0) - part).find((gap) => gap !== 0) ?? 0;
  return first !== undefined && ahead >= 0;
}

/** `config` is containerd's, from its verbose status. */
export function whyNoCdi(name: string, version: string, config = ''): string | undefined {
  if (!isAtLeast(version, FIRST_WITH_CDI.get(name))) {
    return `${name} ${version} has no CDI: use containerd 1.7.2 or later, or set the plugin to give device nodes`;
  }
  return /"enableCDI":\s*false/.test(config)
    ? `CDI is off in ${name}: set enable_cdi = true in its config.toml`
    : undefined;
}

/** These are asked each time, since few pods need them and a runtime can be upgraded. */
export async function askWhyNoCdi(
  { signal }: Scope,
  runtime: Runtime,
): Promise<string | undefined> {
  const { runtimeName, runtimeVersion } = await runtime.call(
    'version',
    { version: '' },
    { signal },
  );
  const { info } = await runtime.call('status', { verbose: true }, { signal });
  return whyNoCdi(runtimeName, runtimeVersion, info.config);
}

export async function askWhyNoImageVolumes(
  { signal }: Scope,
  runtime: Runtime,
  hasSubPath: boolean,
): Promise<string | undefined> {
  const { runtimeName, runtimeVersion } = await runtime.call(
    'version',
    { version: '' },
    { signal },
  );
  const first = FIRST_WITH_IMAGE_VOLUMES.get(runtimeName);
  if (isAtLeast(runtimeVersion, first?.[hasSubPath ? 'subPath' : 'whole'])) return undefined;
  return `${runtimeName} ${runtimeVersion} cannot mount this image volume: use containerd 2.1 or later, and 2.2 for a subPath`;
}

export async function handlerHas(
  { signal }: Scope,
  runtime: Runtime,
  runtimeHandler: string,
  feature: keyof RuntimeHandlerFeatures,
): Promise<boolean> {
  const { runtimeHandlers } = await runtime.call('status', { verbose: false }, { signal });
  const handler = runtimeHandlers.find(({ name }) => name === runtimeHandler);
  return handler?.features?.[feature] ?? false;
}
