// usage: script.ts NAME SOURCE OUTDIR. Bundles a test's script, for a machine that has only Node.
import { bundleProgram } from './program.js';

const [name = '', source = '', outdir = ''] = process.argv.slice(2);
await bundleProgram(name, source, outdir);
