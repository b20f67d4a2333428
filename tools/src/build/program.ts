import { chmod, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { build } from 'esbuild';
import { REPOSITORY } from '../repository.js';
import { withoutUnusedParts } from './unused-parts.js';

/** The CommonJS dependencies in the bundle call `require` for Node's own modules. */
const REQUIRE = `import { createRequire as __createRequire } from 'node:module';
const require = __createRequire(import.meta.url);`;

/** Writes `NAME.js` and its chunks, which need nothing but Node. */
export async function bundleProgram(name: string, source: string, outdir: string): Promise<void> {
  await rm(join(outdir, 'chunks'), { recursive: true, force: true });
  await build({
    absWorkingDir: REPOSITORY,
    entryPoints: { [name]: source },
    outdir,
    chunkNames: 'chunks/[name]-[hash]',
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20',
    conditions: ['@caulk/source'],
    plugins: [withoutUnusedParts],
    banner: { js: REQUIRE },
    // V8 keeps the source in memory. Names stay, so that stack traces can be read.
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 200,
    legalComments: 'external',
    logLevel: 'warning',
  }).catch(() => process.exit(1));
  await writeFile(join(outdir, 'package.json'), '{ "type": "module" }\n');
  await chmod(join(outdir, `${name}.js`), 0o755);
}
