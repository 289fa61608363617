// Preloaded into the operator to move its wall clock. No API call can make a node old, or ten minutes pass.
const realNow = Date.now;
Date.now = () => realNow() + Number(process.env.CLOCK_SHIFT_SECONDS) * 1000;
