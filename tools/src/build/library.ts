// Builds the published library in the working directory. The code is CommonJS, and `import` gets a
// module that exports it again, so a program has one copy of each class however it loads them.
import { readFile, rm, writeFile } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';
import { build, type BuildOptions } from 'esbuild';
import { writeDeclarations } from './declarations.js';

interface Manifest {
  exports: Record<string, string | { '@caulk/source': string }>;
  dependencies?: Record<string, string>;
  peerDependencies?: Record<string, string>;
}

const folder = process.cwd();
const dist = join(folder, 'dist');
const manifest = JSON.parse(await readFile('package.json', 'utf8')) as Manifest;
const installed = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });
const entries = Object.values(manifest.exports).flatMap((target) =>
  typeof target === 'string' ? [] : [resolve(target['@caulk/source'])],
);

async function buildEntry(source: string): Promise<void> {
  const name = basename(source, '.ts');
  const options = {
    entryPoints: [source],
    outdir: dist,
    bundle: true,
    platform: 'node',
    target: 'node20',
    // A second entry point shares the first one's code. What is not listed is inlined.
    external: [...installed, ...(name === 'index' ? [] : ['./index.js'])],
    metafile: true,
    logLevel: 'warning',
  } satisfies BuildOptions;
  const { metafile } = await build({ ...options, format: 'esm', write: false });
  const stranger = Object.keys(metafile.inputs).find((path) => !/^(src|.*proto\/gen)\//.test(path));
  if (stranger) throw new Error(`${stranger} would be inlined: list its package as a dependency`);
  await build({ ...options, format: 'cjs' });
  const names = Object.values(metafile.outputs).flatMap((output) => output.exports);
  await writeFile(
    join(dist, `${name}.mjs`),
    `export { ${names.join(', ')} } from './${name}.js';\n`,
  );
  await writeFile(join(dist, `${name}.d.mts`), `export * from './${name}.js';\n`);
}

await rm(dist, { recursive: true, force: true });
await Promise.all(entries.map(buildEntry));
await writeFile(join(dist, 'package.json'), '{ "type": "commonjs" }\n');
writeDeclarations(folder, entries, installed);
