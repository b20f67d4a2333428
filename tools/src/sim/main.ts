// usage: npm run sim -- [--time 1m] [--from SEED] [--jobs 1] [--keep-going] [--faults NAMES]
//                      [--only cluster|standalone]
//        npm run sim -- --seed SEED [--verbose] [--faults NAMES]
//        npm run sim -- --speed
import { join } from 'node:path';
import { ExitCode, runProcess } from '@caulk/service';
import { bundleProgram } from '../build/program.js';
import { tempDir } from '../lab/temp-dir.js';
import type * as Command from './command.js';

// As a bundle it is twice as fast as under tsx, which gives a name to each closure that is made.
await runProcess('sim', async (scope) => {
  const directory = tempDir(scope);
  await bundleProgram('sim', join(import.meta.dirname, 'command.ts'), directory);
  const { runCommand } = (await import(join(directory, 'sim.js'))) as typeof Command;
  if (!(await runCommand(scope))) throw new ExitCode(1);
});
