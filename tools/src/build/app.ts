// usage: app.ts FOLDER... Bundles each app into its own dist/.
import { copyFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { REPOSITORY } from '../repository.js';
import { bundleProgram } from './program.js';

await Promise.all(
  process.argv.slice(2).map(async (folder) => {
    await bundleProgram('main', resolve(folder, 'src/main.ts'), resolve(folder, 'dist'));
    await copyFile(join(REPOSITORY, 'LICENSE'), resolve(folder, 'dist/LICENSE'));
  }),
);
