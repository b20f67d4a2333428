import { type Env, hasCode } from '@caulk/env';

/** Undefined too if its cgroup or process goes meanwhile, or the kernel has the feature off. */
export function readKernelFile({ disk }: Env, path: string): string | undefined {
  try {
    return disk.now.read(path);
  } catch (error) {
    if (hasCode(error, 'ENODEV', 'ESRCH', 'EINVAL', 'ENOTSUP')) return undefined;
    throw error;
  }
}

/** A figure that is not known is left out, and never 0. */
export function known<Name extends string>(
  figures: Partial<Record<Name, number | undefined>>,
): Partial<Record<Name, number>> {
  const entries = Object.entries(figures).filter(([, value]) => Number.isFinite(value));
  return Object.fromEntries(entries) as Partial<Record<Name, number>>;
}
