// Generates gen/ from the .proto files, unless it is already up to date.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import process from 'node:process';

const here = import.meta.dirname;
const gen = path.join(here, 'gen');
const stampFile = path.join(gen, '.inputs');

function inputsDigest() {
  const digest = createHash('sha256');
  const inputs = fs.readdirSync(here).filter((name) => /\.(proto|yaml|js)$/.test(name));
  for (const name of inputs.sort()) digest.update(name).update(fs.readFileSync(`${here}/${name}`));
  return digest
    .update(createRequire(import.meta.url)('ts-proto/package.json').version)
    .digest('hex');
}

/** Without the mark, a bundler keeps a service and all its messages even where none is used. */
function markClientsPure(source) {
  return source.replaceAll(
    '= makeGenericClientConstructor(',
    '= /* @__PURE__ */ makeGenericClientConstructor(',
  );
}

function generate(digest) {
  fs.mkdirSync(gen, { recursive: true });
  const staging = fs.mkdtempSync(path.join(gen, '.staging-'));
  try {
    const PATH = [path.join(here, '../node_modules/.bin'), process.env.PATH].join(path.delimiter);
    const env = { ...process.env, PATH };
    execFileSync('buf', ['generate', '--output', staging], { cwd: here, env, stdio: 'inherit' });
    // File by file, so that a test that is running never finds one missing or half written.
    for (const name of fs.readdirSync(staging, { recursive: true })) {
      if (!name.endsWith('.ts')) continue;
      const [from, to] = [path.join(staging, name), path.join(gen, name)];
      fs.writeFileSync(from, markClientsPure(fs.readFileSync(from, 'utf8')));
      fs.mkdirSync(path.dirname(to), { recursive: true });
      fs.renameSync(from, to);
    }
    fs.writeFileSync(stampFile, digest);
  } finally {
    fs.rmSync(staging, { recursive: true, force: true });
  }
}

const digest = inputsDigest();
if (!fs.existsSync(stampFile) || fs.readFileSync(stampFile, 'utf8') !== digest) generate(digest);
