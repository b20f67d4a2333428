import type { Programs } from '@caulk/env';

/** The node's own programs, also for a service in a container that has the node at `hostRoot`. */
export function nodePrograms(programs: Programs, hostRoot: string): Programs {
  if (hostRoot === '/') return programs;
  return {
    run: (scope, program, args, timeoutMs) =>
      programs.run(scope, 'chroot', [hostRoot, program, ...args], timeoutMs),
  };
}
