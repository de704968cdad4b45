<script setup>
defineProps(["text"]);
</script>

<template>
  <p>{{ text }}</p>
</template>
