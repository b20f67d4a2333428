// For `npm install --global GIT_URL`, npm clones the repository and runs `npm install` there. That
// inner npm inherits --global: it installs no dependencies, and links the clone, which is about to
// be deleted, where the package belongs. This undoes both. In any other install it does nothing.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';

const { env } = process;
const root = path.resolve(import.meta.dirname, '../..');
const isGlobal = env.npm_config_global === 'true' || env.npm_config_location === 'global';

if (isGlobal && env._PACOTE_NO_PREPARE_) {
  const place = path.join(env.npm_config_global_prefix, 'lib/node_modules', env.npm_package_name);
  if (fs.existsSync(place) && fs.realpathSync(place) === root) {
    fs.unlinkSync(place);
    fs.mkdirSync(place);
  }
  const locally = ['--global=false', '--location=project', '--prefix', root];
  execFileSync('npm', ['ci', '--omit=dev', '--ignore-scripts', ...locally], { stdio: 'inherit' });
}
