import { chmod, readFile, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { build } from 'esbuild';
import { REPOSITORY } from '../repository.js';

/** The CommonJS dependencies in the bundle call `require` for Node's own modules. */
const REQUIRE = `import { createRequire as __createRequire } from 'node:module';
const require = __createRequire(import.meta.url);`;

/** V8 takes its heap's size only from the command line. A small one halves the busy footprint. */
const HASHBANG = '#!/usr/bin/env -S node --max-semi-space-size=1 --max-old-space-size=256';

const outdir = resolve(process.argv[2] ?? join(REPOSITORY, 'dist'));

await rm(join(outdir, 'chunks'), { recursive: true, force: true });
await build({
  absWorkingDir: REPOSITORY,
  entryPoints: { caulk: 'apps/cli/src/main.ts' },
  outdir,
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  conditions: ['@caulk/source'],
  banner: { js: REQUIRE },
  // V8 keeps the source in memory. Names stay, so that stack traces can be read.
  minifyWhitespace: true,
  minifySyntax: true,
  keepNames: true,
  lineLimit: 200,
  legalComments: 'external',
  logLevel: 'warning',
}).catch(() => process.exit(1));
await writeFile(join(outdir, 'package.json'), '{ "type": "module" }\n');
const entry = join(outdir, 'caulk.js');
const code = await readFile(entry, 'utf8');
if (!code.startsWith('#!')) await writeFile(entry, `${HASHBANG}\n${code}`);
await chmod(entry, 0o755);
