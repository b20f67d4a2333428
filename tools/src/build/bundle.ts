// usage: bundle.ts [OUTDIR]. Bundles the `caulk` command.
import { join, resolve } from 'node:path';
import { REPOSITORY } from '../repository.js';
import { bundleProgram } from './program.js';

const outdir = resolve(process.argv[2] ?? join(REPOSITORY, 'dist'));
await bundleProgram('caulk', 'apps/cli/src/main.ts', outdir);
