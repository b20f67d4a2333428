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
  const { metafile } = await build({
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
    metafile: true,
  }).catch(() => process.exit(1));
  refuseCopies(Object.keys(metafile.inputs));
  await writeFile(join(outdir, 'package.json'), '{ "type": "module" }\n');
  await chmod(join(outdir, `${name}.js`), 0o755);
}

/** npm gives each workspace a copy of its own if a tool's version has the top place. */
function refuseCopies(inputs: string[]): void {
  const copy = inputs.find((path) => /^(apps|libs)\/[^/]+\/node_modules\//.test(path));
  if (!copy) return;
  throw new Error(
    `${copy} is a copy that would take memory of its own: add its package to the root's devDependencies`,
  );
}
