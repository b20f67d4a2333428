// usage: bundle.ts [OUTDIR]. Bundles the `caulk` command.
import { readFile, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { REPOSITORY } from '../repository.js';
import { bundleProgram } from './program.js';

/** V8 takes its heap's size only from the command line. A small one halves the busy footprint. */
const HASHBANG = '#!/usr/bin/env -S node --max-semi-space-size=1 --max-old-space-size=256';

const outdir = resolve(process.argv[2] ?? join(REPOSITORY, 'dist'));
await bundleProgram('caulk', 'apps/cli/src/main.ts', outdir);
const entry = join(outdir, 'caulk.js');
const code = await readFile(entry, 'utf8');
if (!code.startsWith('#!')) await writeFile(entry, `${HASHBANG}\n${code}`);
