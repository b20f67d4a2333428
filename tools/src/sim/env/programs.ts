import type { Programs } from '@caulk/env';
import { messageOf } from '@caulk/scope';
import { wouldHang } from './disk.js';
import type { FileSystem } from './file-system.js';
import type { Process } from './process.js';

const USUAL_MS = 4;
const FLAGS_WITH_VALUE = ['-t', '-o'];

/** Each gets the arguments that are not flags, and all of them. */
const PROGRAMS: Record<string, (files: FileSystem, paths: string[], args: string[]) => void> = {
  mount(files, [source = '', target], args) {
    // With one path it changes a mount's options, which are not kept.
    if (target === undefined) return;
    if (args.includes('--bind') || args.includes('--rbind')) files.bind(source, target);
    else files.mount(target, args[args.indexOf('-t') + 1] ?? '');
  },
  umount(files, paths, args) {
    for (const path of paths) files.unmount(path, args.includes('--lazy'));
  },
  rm(files, paths) {
    for (const path of paths) files.removeTree(path);
  },
};

export function programsOf(process: Process): Programs {
  const { files, random, trace } = process.kernel;
  return {
    async run(parent, name, args, timeoutMs = 30_000) {
      await using scope = parent.child('process', name);
      scope.throwIfAborted();
      const program = PROGRAMS[name];
      if (!program) throw new Error(`the ${name} program is not on the PATH: install it`);
      const paths = args.filter(
        (arg, at) => !arg.startsWith('-') && !FLAGS_WITH_VALUE.includes(args[at - 1] ?? ''),
      );
      const hangs = name !== 'umount' && paths.some((path) => wouldHang(files, path));
      const ended = process.perform(
        () => random.latency(USUAL_MS),
        () => {
          trace.detail?.(process.name, [name, ...args].join(' '));
          if (!scope.aborted && !hangs) program(files, paths, args);
        },
      );
      const told = ended.catch((error: unknown) => {
        throw new Error(`${name}: ${messageOf(error)}`);
      });
      await scope.wait(hangs ? new Promise<never>(() => undefined) : told, timeoutMs, name);
      return '';
    },
  };
}
