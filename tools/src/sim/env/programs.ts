import type { Programs } from '@caulk/env';
import { messageOf } from '@caulk/scope';
import { BLOCK_PROGRAMS } from './block-programs.js';
import { wouldHang } from './disk.js';
import { errno } from './inode.js';
import type { Kernel } from './kernel.js';
import type { Process } from './process.js';

const USUAL_MS = 4;
const FLAGS_WITH_VALUE = ['-t', '-o', '-c', '-n'];

/** It gets the arguments that are not flags, and all of them, and returns what it prints. */
export type Program = (kernel: Kernel, paths: string[], args: string[]) => string | undefined;

const PROGRAMS: Record<string, Program> = {
  ...BLOCK_PROGRAMS,
  mount({ files }, [source = '', target], args): undefined {
    // With one path it changes a mount's options, which are not kept.
    if (target === undefined) return;
    const known = files.mountable.get(source);
    if (args.includes('--bind') || args.includes('--rbind')) files.bind(source, target);
    else if (known?.formatted) files.mountRoot(target, known.root);
    else if (known) throw errno('EINVAL', source);
    else files.mount(target, args[args.indexOf('-t') + 1] ?? '');
  },
  umount({ files }, paths, args): undefined {
    for (const path of paths) files.unmount(path, args.includes('--lazy'));
  },
  rm({ files }, paths): undefined {
    for (const path of paths) files.removeTree(path);
  },
  stat: () => '4096 1000 500 500 1000 500\n',
};

export function programsOf(process: Process): Programs {
  const { kernel } = process;
  const { files, random, trace } = kernel;
  const hangsOn = (path: string): boolean =>
    wouldHang(files, path) ||
    (files.fileServerHangs && files.mountable.get(path)?.root.device.type === 'nfs');
  return {
    hold: (_scope, name) => Promise.reject(new Error(`the ${name} program is not simulated`)),
    async run(parent, name, args, timeoutMs = 30_000) {
      await using scope = parent.child('process', name);
      scope.throwIfAborted();
      const program = PROGRAMS[name];
      if (!program) throw new Error(`the ${name} program is not on the PATH: install it`);
      const paths = args.filter(
        (arg, at) => !arg.startsWith('-') && !FLAGS_WITH_VALUE.includes(args[at - 1] ?? ''),
      );
      const hangs = name !== 'umount' && paths.some(hangsOn);
      const ended = process.perform(
        () => random.latency(USUAL_MS),
        () => {
          trace.detail?.(process.name, [name, ...args].join(' '));
          return scope.aborted || hangs ? undefined : program(kernel, paths, args);
        },
      );
      const told = ended.catch((error: unknown) => {
        const { code = '' } = error as NodeJS.ErrnoException;
        const failure = new Error(`${name}: ${messageOf(error)}`);
        throw Object.assign(failure, { code: /^\d+$/.test(code) ? code : '1' });
      });
      const output = hangs ? new Promise<never>(() => undefined) : told;
      return (await scope.wait(output, timeoutMs, name)) ?? '';
    },
  };
}
