import type { Programs } from '@caulk/env';

/**
 * The node's own programs, also for a service in a container that has the node at `hostRoot`. Only
 * with `nsenter` do they run among the node's mounts, which a loop device needs: one that is made
 * among a container's loses the name of its file when the container goes.
 */
export function nodePrograms(
  programs: Programs,
  hostRoot: string,
  by: 'chroot' | 'nsenter',
): Programs {
  if (hostRoot === '/') return programs;
  const start = by === 'chroot' ? [hostRoot] : [`--mount=${hostRoot}/proc/1/ns/mnt`, '--'];
  return {
    run: (scope, program, args, timeoutMs) =>
      programs.run(scope, by, [...start, program, ...args], timeoutMs),
    hold: (scope, program, args) => programs.hold(scope, by, [...start, program, ...args]),
  };
}
